"""The sizes and counts that clients, workers and nodes must agree on."""

FRAME_BYTES_MAX = 4 << 20  # A larger frame closes the connection.
CHUNK_BYTES = 512 << 10  # Output, blobs and pages of records travel in pieces of about this size.
INLINE_BYTES_MAX = 4 << 10  # Larger input and output are blobs, and stay out of the journal.

COMMAND_BYTES_MAX = 1 << 20  # Arguments and environment together. A larger request is refused.
TEXT_CHARS_MAX = 256  # A name, a key, or either half of a label.
LABELS_MAX = 64
SLOTS_MAX = 4096
RETRIES_MAX = 1000
DURATION_SECONDS_MAX = 10 * 365 * 86400
STDIN_BYTES_MAX = 16 << 30
UPLOAD_BYTES_MAX = 1 << 40  # One file that is sent.

DEPTH_DEFAULT = 16  # Levels in a tree, the root included. A deeper child is refused.
DEPTH_MAX = 256
TASKS_DEFAULT = 100_000  # For each run, on each owner. Further children are refused.
TASKS_MAX = 1_000_000_000

GRACE_SECONDS_DEFAULT = 10.0
LOST_AFTER_SECONDS_ONCE_ONLY = 3600.0
LOST_AFTER_SECONDS_RETRYABLE = 30.0

PORT_DEFAULT = 7477

GPUS_MAX = 1024
SIZE_BYTES_MAX = 1 << 60
OUTPUT_BYTES_DEFAULT = 4 << 30  # Both streams of an attempt together. Past it, the attempt fails.
PATTERNS_MAX = 256  # --fetch, for one task.

SECRETS_MAX = 256  # On one node.
SECRET_BYTES_MIN = 4  # Masking a shorter one would shred ordinary output.
SECRET_BYTES_MAX = 64 << 10

ITEM_BYTES_MAX = 64 << 10
ITEMS_MAX = 10_000_000  # In one batch.

SPEECH_BYTES_MAX = 64 << 10
SPEECHES_MAX = 100_000  # On one topic of one run.
CHECKPOINTS_MAX = 1000  # Of one task or folder.
UNDOS_SPARE = 1000  # Past that, `undo` may still make this many.
WHY_CHARS_MAX = 4096

POOLS_MAX = 16  # Kinds of machine that one node borrows at once.
MODELS_MAX = 64  # On one node.
SCHEMA_BYTES_MAX = 256 << 10
TOOL_NAMES = (
    *("shell", "read", "edit", "delegate", "peers", "say", "listen", "checkpoint", "undo"),
    "run_workflow",
)
TOKENS_DEFAULT = 2_000_000  # For an agent or a workflow, and all below it, if nothing limits them.
AGENTS_DEFAULT = 50
COST_MAX = 1e9
SMALL_VALUE_BYTES_MAX = 192  # A larger result of a function reaches its daemon in a file.
BRIEF_SECONDS_MAX = 0.5  # Those lined up behind an attempt that takes longer are given back.
