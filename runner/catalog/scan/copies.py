"""Recognises the copies that people, editors, file managers and sync tools leave beside a task.

Some names can only be a copy's (`bill.sh.bak`), and those files are never read. Others may be a real task's
(`purge_old.sh`), so they count only beside an original, and are reported with a warning. So is a script of any name
that has the content and the title of one beside it.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from runner.model.file_signature import modified_ns, signature_of
from runner.model.patterns import lazy_pattern
from runner.model.task import Entry, Origin, TaskSpec

_EXTENSIONS = "sh|bash|zsh|ksh|py|pl|rb|php|js|mjs|cjs|ts|lua|r|ps1|crontab"
_DATE = r"(?:(?:19|20)\d\d[-._]?[01]\d[-._]?[0-3]\d|\d\d[-.]\d\d[-.]20\d\d)(?:[-_ T.]?\d[\d.:_-]*Z?)?"
# "Copy", as the file managers of the larger languages write it.
_COPY = "copy|kopie|kopia|kopi|kopio|kopya|copie|copia|cópia|копия|копія|副本|コピー|복사본"
_OLD = "bak|bk|bkp|bck|bkup|old|orig|original|prev|previous|copy"
# These also name real work, as in db-backup.sh, lights-off.sh and clean-tmp.sh.
_AMBIGUOUS = "backup|new|saved?|off|disabled?|inactive|unused|te?mp"
_COPY_WORDS = f"{_OLD}|{_AMBIGUOUS}"

_LEFTOVER = lazy_pattern(
    r"\.(?i:sw[a-p]|rej|(?:file)?part(?:ial)?|crdownload|download|dpkg-\w+|ucf-\w+|rpm\w*|pac(?:new|save)|apk-new)$"
    r"|~$|^#.*#$|___jb_\w+$|[._](?:BACKUP|BASE|LOCAL|REMOTE)[._]\d+\b|^sed(?![a-z]{6})[A-Za-z0-9]{6}$"
    r"|^@eaDir$|^#recycle$"
)
_CERTAIN_COPY = lazy_pattern(
    rf"""(?ix)
    \.(?:{_COPY_WORDS}|dist|sample|example|template)(?:[-_.]?\d[\d._-]*)?$                   # bill.off, db.bak2
    | \.(?:{_EXTENSIONS})(?:[-_.\ ]+\d[\d.:_T-]*|[-_.\ ]*(?:{_COPY_WORDS})(?![a-z]).*)$      # bill.sh-old, run.pl.1
    | \.(?:sh|py|crontab)\.(?!(?:.*\.)?(?:{_EXTENSIONS})$)                              # bill.sh.anything
    | \.(?:bak|old|orig)\d*\.(?:{_EXTENSIONS})$                                         # bill.bak.sh
    | (?:\(\d{{1,3}}\)|\((?:\w+\ )?(?:{_COPY})(?:\ \d+)?\)|\ [-–—]\ (?:{_COPY})|のコピー)(?:\ ?\d+)?(?:\.\w+)?$
    | ^copy\ (?:\(\d+\)\ )?of\ | conflicted\ copy | \((?:\w+\ |SF)?conflict | [._]conflict[-_]?\d | \.sync-conflict-
    """
)


class _Mark(NamedTuple):
    pattern: re.Pattern[str]  # What is added to the original's name.
    is_strong: bool  # Beside an original, the name is enough. Otherwise the content must agree too.


def _mark(words: str, *, is_strong: bool) -> _Mark:
    return _Mark(re.compile(rf"(?i)(?:{words})(?=\.\w+$|$)"), is_strong)


@lru_cache(maxsize=1)  # Compiling them takes milliseconds, and most commands do not need them.
def _marks() -> tuple[_Mark, ...]:
    return (
        _mark(rf"(?:[-_. ]+(?:(?:{_OLD}|{_COPY})(?:[-_. ]?\d+)?|{_DATE})){{1,3}}", is_strong=True),
        _mark(
            rf"[-_. ]+(?:{_AMBIGUOUS})[-_. ]?{_DATE}|\.(?:{_AMBIGUOUS})\d*| ?\((?:{_COPY_WORDS}|{_DATE})\)",
            is_strong=True,
        ),
        _mark(r" \d\d?|-(?:DESKTOP|LAPTOP)-\w+(?:-\d+)?", is_strong=True),  # From Finder and iCloud; from OneDrive.
        # Anything after the extension, as in bill.sh-alice.
        _Mark(re.compile(rf"(?i)(?<=\.sh|\.py|\.pl|\.rb|\.js)(?![a-z])(?!.*\.(?:{_EXTENSIONS})$).+"), is_strong=True),
        _mark(rf"[-_. ]+(?:{_AMBIGUOUS}|test|final|draft|wip|v\d+)\d*|\.\d+| ?\([^()]*\)", is_strong=False),
        _mark(r"(?<=[a-z])(?:\d|copy)|[-_. ]+before(?![a-z])[^.]*", is_strong=False),
        # A mark in front, as in old_bill.sh and archive/bill.sh.
        _Mark(re.compile(rf"(?i)^(?:{_COPY_WORDS}|backups|archive|{_DATE})(?:[-_. ]+|$)"), is_strong=False),
    )


def reason_by_name(name: str) -> str:
    """Why a file or folder of this name is never read, or nothing."""
    if _LEFTOVER.search(name):
        return "a leftover of an editor, a download, a merge or a package manager"
    return "its name marks it as a copy; rename it if it is a task" if _CERTAIN_COPY.search(name) else ""


def find_copies(
    tasks: Mapping[str, list[Entry]], inactive: Iterable[str], folders: Collection[str]
) -> dict[str, tuple[str, str]]:
    """For each file of `tasks` that is a copy: its original, and what would make it a task of its own."""
    originals: dict[str, list[Entry]] = {path: [] for path in inactive} | dict(tasks)
    copies = {
        path: (original, "rename it")
        for path, entries in tasks.items()
        if entries[0].spec.source.origin is not Origin.SETTINGS
        and (original := _original_by_name(entries, originals, folders))
    }
    others = {path: entries for path, entries in tasks.items() if path not in copies} if copies else tasks
    return copies | {path: (original, "change its title") for path, original in _identical_scripts(others).items()}


def _original_by_name(entries: list[Entry], tasks: Mapping[str, list[Entry]], folders: Collection[str]) -> str:
    """The file or folder whose name, with a mark added, gives that of the entries' file. Empty if there is none."""
    source = entries[0].spec.source
    parts = source.file.removeprefix(source.root).split("/")
    for index, part in enumerate(parts):
        for unmarked, is_strong in _without_marks(part):
            place = os.path.join(source.root, *parts[:index], unmarked)
            file = os.path.normpath(os.path.join(place, *parts[index + 1 :]))
            # Cron would run a file of cron.d or cron.daily whatever its name says.
            by_name = is_strong and not (index == len(parts) - 1 and parts[-2].startswith("cron."))
            if (originals := tasks.get(file)) is not None:
                if _same_work(entries, originals) or (by_name and not _own_title(entries, originals)):
                    return file
            elif by_name and index < len(parts) - 1 and place in folders:
                return place
    return ""


def _identical_scripts(tasks: Mapping[str, list[Entry]]) -> dict[str, str]:
    """Maps each copy to its original, among the scripts of one folder that have the same content and written title."""
    groups: dict[tuple[str, str, str], list[TaskSpec]] = {}
    for path, entries in tasks.items():
        folder, _, name = path.rpartition("/")
        spec = entries[0].spec
        if spec.title != name and spec.source.origin is Origin.SCRIPT:
            groups.setdefault((folder, spec.source.fingerprint, spec.title), []).append(spec)
    copies = {}
    for group in (group for group in groups.values() if len(group) > 1):
        original = _likely_original(group)
        target = signature_of(original.source.file)
        for spec in group:
            # A link is made on purpose, and so is a file that [tasks.NAME] gives other settings.
            is_link = signature_of(spec.source.file) == target
            if not is_link and spec._replace(name=original.name, source=original.source) == original:
                copies[spec.source.file] = original.source.file
    return copies


def _likely_original(group: list[TaskSpec]) -> TaskSpec:
    """The one whose name the others extend, as bill2.sh and bill do bill.sh. Failing that, the oldest."""
    names = {os.path.basename(spec.name): spec for spec in group}
    shortest = min(names, key=lambda name: ("." not in name, len(name), name))
    if all(os.path.splitext(shortest)[0] in name for name in names):
        return names[shortest]
    return min(group, key=lambda spec: (modified_ns(spec.source.stamp), spec.name))


@lru_cache(maxsize=65_536)
def _without_marks(name: str) -> tuple[tuple[str, bool], ...]:
    """For each mark in the name: the name without it, and whether the mark is strong."""
    return tuple([(pattern.sub("", name, 1), is_strong) for pattern, is_strong in _marks() if pattern.search(name)])


def _titles(entries: list[Entry]) -> Iterator[str]:
    """The titles that were written in a tag, as opposed to the default ones."""
    for entry in entries:
        spec, source = entry.spec, entry.spec.source
        if source.fingerprint if source.origin is Origin.CRONTAB else spec.title != os.path.basename(source.file):
            yield spec.title


def _own_title(entries: list[Entry], originals: list[Entry]) -> bool:
    titles = set(_titles(entries))
    return bool(titles) and titles.isdisjoint(_titles(originals))


def _same_work(entries: list[Entry], originals: list[Entry]) -> bool:
    def work(found: list[Entry]) -> set[object]:
        return {(each.spec.source.command or each.spec.source.fingerprint, each.spec.timing) for each in found}

    return not (work(entries).isdisjoint(work(originals)) and set(_titles(entries)).isdisjoint(_titles(originals)))
