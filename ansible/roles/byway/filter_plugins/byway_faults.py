"""Ansible filters that find mistakes in the role's variables, before any host is changed.

They catch what would otherwise pass in silence, or fail where `no_log` hides the cause. What goes
into config.toml is left to `byway service check`. No message holds a secret's value.
"""

import difflib
from collections.abc import Mapping

from ansible.module_utils.parsing.convert_bool import boolean

PREFIX = "byway_"
LIKENESS_LEAST = 0.7  # A name that is less like all of the role's may be the inventory's own.
SECRET_NAME_CHARS_MAX = 128
SECRET_BYTES_MIN, SECRET_BYTES_MAX = 4, 64 << 10


def misspelt(names, known):
    stems = [name.removeprefix(PREFIX) for name in known]
    for name in names:
        if name.startswith(PREFIX) and name not in known:
            stem = name.removeprefix(PREFIX)
            for meant in difflib.get_close_matches(stem, stems, 1, LIKENESS_LEAST):
                yield f"The role has no variable {name}. Did you mean {PREFIX}{meant}?"


def mistyped(value, name, default):
    """The default shows what kind of value it takes."""
    if isinstance(default, bool):
        try:
            boolean(value)
        except TypeError:
            yield f"{name} must be true or false."
    elif isinstance(default, int) and not str(value).isdecimal():
        yield f"{name} must be a whole number, with no unit."
    elif name in ("byway_config", "byway_secrets") and not isinstance(value, Mapping):
        yield f"{name} must be a mapping, with a space after each colon."


def unfit_secrets(secrets):
    for number, (name, value) in enumerate(secrets.items(), 1):
        name = str(name)
        usable = name.isascii() and name.isidentifier() and not name.startswith("BYWAY_")
        if not usable or len(name) > SECRET_NAME_CHARS_MAX:
            # By number: `{TOKEN:hunter2}` makes the value a part of the name.
            yield (
                f"Name {number} in byway_secrets must be letters, digits and _, not start with "
                "BYWAY_, and have a colon and a space after it."
            )
        elif value is None or isinstance(value, int | float | list | Mapping):
            yield f"The secret {name} is not text. Put its value in quotes."
        elif not SECRET_BYTES_MIN <= len(str(value).encode()) <= SECRET_BYTES_MAX:
            yield f"The secret {name} must have {SECRET_BYTES_MIN} to {SECRET_BYTES_MAX} bytes."


def variable_faults(values, defaults, inventory_names):
    """`values` are in the order of `defaults`."""
    given = dict(zip(defaults, values, strict=True))
    faults = list(misspelt(inventory_names, defaults))
    for name, default in defaults.items():
        faults += mistyped(given[name], name, default)
    if isinstance(secrets := given["byway_secrets"], Mapping):
        faults += unfit_secrets(secrets)
    return faults


def namesakes(name, host, hosts, hostvars):
    """A certificate fixes a name for good, and the authority does not know which are taken."""
    names = {other: str(hostvars[other].get("byway_name", other)) for other in hosts}
    others = [other for other in hosts if other != host and names[other] == str(name)]
    if not others:
        return []
    return [f"{name} is also the name of {', '.join(others)}. Give each host its own byway_name."]


class FilterModule:
    def filters(self):
        return {"byway_variable_faults": variable_faults, "byway_namesakes": namesakes}
