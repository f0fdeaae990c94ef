"""Finds the user's own code among the installed packages, from what installers record in `.dist-info` folders."""

from __future__ import annotations

import os

from .imports import site_folders


def find_own_files() -> set[str]:
    """The files of each project that was installed from a source folder or a repository, as by `pip install .`."""
    files: set[str] = set()
    for folder in site_folders():
        try:
            names = os.listdir(folder)
        except OSError:
            continue
        for name in names:
            if name.endswith(".dist-info") and _is_from_source(info := f"{folder}/{name}"):
                rows = _read(f"{info}/RECORD").splitlines()  # Each is a path, a hash and a size.
                files.update(folder + "/" + row.rsplit(",", 2)[0].strip('"') for row in rows)
    return files


def _is_from_source(info: str) -> bool:
    """conda's packages name the folder that conda built them in. Importing `json` here would show in each run."""
    origin = _read(f"{info}/direct_url.json")
    return ('"dir_info"' in origin or '"vcs_info"' in origin) and _read(f"{info}/INSTALLER").strip() != "conda"


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
