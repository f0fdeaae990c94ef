"""Expands `${NAME}` in a .env value as python-dotenv does, and refuses what may have been meant otherwise."""

import re
from collections.abc import Mapping

from runner.model.secrets import has_secret_name

_BARE_REFERENCE = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)
_SHELL_OPERATOR = re.compile(r"\$\{([A-Za-z_]\w*+):(?=[^{}]*+\})", re.ASCII)  # Such as ${NAME:?message}.

# python-dotenv has no escape for `$`, but reads this as a variable with no name whose default is a dollar sign.
_DOLLAR = "${:-$}"


def expand(key: str, value: str, single_quoted: bool, known: Mapping[str, str]) -> list[str]:
    """The pieces of the expanded value. Raises ValueError, with both ways to write it, if it is ambiguous."""
    from dotenv.variables import Variable, parse_variables

    def ambiguous(name: str, message: str) -> ValueError:
        return ValueError(f"the value of {key} {message.replace('<>', _shown_name(key, value, name))}")

    parts: list[str] = []
    before = ""  # The text directly before the current atom.
    for atom in parse_variables(value):
        text = atom.resolve(known)
        if not isinstance(atom, Variable):
            written = before = text
        else:
            name, written = atom.name, atom.default or ""
            is_unset = name not in known and atom.default is None
            if single_quoted and is_unset:
                text = f"${{{name}}}"
            elif is_unset:
                raise ambiguous(
                    name,
                    "holds ${<>}, but that variable is not set; set it on a line above, or write ${<>:-} if it may "
                    "be empty; to keep the text as it is, put the value in single quotes",
                )
            elif name and (single_quoted or before.endswith(("\\", "$"))):
                where, fix = ("in single quotes", "use double quotes")
                if not single_quoted:
                    where, fix = f"after a {before[-1]}", f"remove the {before[-1]}"
                raise ambiguous(
                    name,
                    f"holds ${{<>}} {where}, which python-dotenv expands and a shell does not; for the variable, "
                    f"{fix}; to keep the text, write {_DOLLAR}{{<>}}",
                )
            elif "${" in written:
                raise ambiguous(
                    name,
                    "holds one ${...} inside another, which is not expanded; give the default a variable of its own, "
                    f"or write {_DOLLAR} for each $ that is text",
                )
            before = ""
        if not single_quoted and (operator := _SHELL_OPERATOR.search(written)):
            raise ambiguous(
                operator[1],
                "holds ${<>:...}, which only a shell expands; write ${<>} or ${<>:-default}; to keep the text as it "
                "is, put the value in single quotes",
            )
        for name in () if single_quoted else _BARE_REFERENCE.findall(written):
            if name in known:
                raise ambiguous(
                    name,
                    "holds $<>, and a variable of that name is set; for its value, write ${<>}; to keep the text as "
                    "it is, put the value in single quotes",
                )
        parts.append(text)
    return parts


def _shown_name(key: str, value: str, name: str) -> str:
    """What looks like a reference may be a piece of a password, and then a message must not repeat it."""
    in_url_password = re.search(rf"://[^/:@]*:[^@]*{re.escape(name)}[^@]*@", value[:2000]) if name.isupper() else None
    is_plain = re.fullmatch(r"[A-Z][A-Z0-9_]{1,60}", name) and not in_url_password and not has_secret_name(key)
    return name if is_plain else "NAME"
