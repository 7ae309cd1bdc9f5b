"""What a Spec must satisfy beyond its types, so that any executor can start it."""

from byway.protocol.codec import encode
from byway.protocol.errors import BywayError
from byway.protocol.limits import COMMAND_BYTES_MAX
from byway.protocol.policy import POLICIES_MAX, POLICY_BYTES_MAX
from byway.protocol.tasks import Spec


def check_spec(spec: Spec) -> None:
    names = [name.encode() for name in spec.env]
    words = [*spec.argv, *names, *spec.env.values(), spec.cwd, spec.setup, *spec.fetch]
    words.append(spec.key.encode())
    words += [spec.function.python] if spec.function else []
    if (size := sum(len(word) + 1 for word in words)) > COMMAND_BYTES_MAX:
        raise BywayError(
            f"the command and its environment are {size} bytes; the limit is {COMMAND_BYTES_MAX}",
            "pass large input with --stdin",
        )
    if any(b"\0" in word for word in words):
        raise BywayError("a command cannot hold a NUL byte", "pass binary input with --stdin")
    if not spec.argv[0]:
        raise BywayError("the command's name is empty", "check the first word after `--`")
    if any(not name or b"=" in name for name in names):
        raise BywayError("a variable's name is empty or holds `=`", "write --env NAME=VALUE")
    if spec.cwd and (spec.files or spec.setup or spec.patch):
        raise BywayError(
            "--cwd names a folder of the executor, so it cannot go with --send, --setup or --patch",
            "leave out --cwd, and the task gets a folder of its own",
        )
    if clash := sorted(set(spec.secrets) & set(spec.env)):
        raise BywayError(f"{clash[0]} is given by both --env and --secret", "leave out --env")
    if sum(map(bool, (spec.agent, spec.function, spec.scope, spec.tool))) > 1:
        raise BywayError("a task can be of only one kind")
    if spec.batch and (spec.function or spec.scope):
        raise BywayError("a batch runs commands")
    code = [spec.function.code] if spec.function and spec.function.code.size else []
    if not all(tree.tree and tree.blob for tree in spec.files + code):
        raise BywayError("what was sent is not a tree of files")
    if spec.policies and len(encode(spec.policies)) > POLICIES_MAX * POLICY_BYTES_MAX:
        raise BywayError("its policies are too large", "shorten them")
    for rule in (rule for policy in spec.policies for rule in policy.rules):
        runnable = rule.check and rule.check[0] and "\0" not in "".join(rule.check)
        if rule.then == "check" and not (runnable and rule.files.tree == bool(rule.files.size)):
            raise BywayError(
                f"the check at {rule.source} cannot be run", "see `byway policy check`"
            )
