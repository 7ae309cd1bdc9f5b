"""The keys of a task's cells. Each begins with a word that says who wrote it."""

SPEECH = "speech/"  # + a count from 0: in the seeds of a root, what the old run's bus held.
STEP_BEGUN = "begun/"  # + the step's key: written before its command starts.
STEP_DONE = "done/"  # + the step's key: holds the command's outcome.
TIMER = "timer/"  # + a duration and a count: all that matters is when it was written.
FACT = "fact/"  # + a name and a count: a time, a random seed or a race's winner.

AGENT_RESULT = "agent/result/"  # After FACT. + a turn and a number, as in 3-1: a tool's result.
AGENT_JOB = "job/"  # The key of an agent's child: + its call's turn and number, and then its own.
