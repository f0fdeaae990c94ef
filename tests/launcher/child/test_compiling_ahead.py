"""A forkserver compiles its script once, and no run can tell."""

from tests.launcher.rig import compare


def test_an_edited_script_is_compiled_again_under_the_same_forkserver(rig):
    text = "import os\nprint(os.getppid(), {})"
    outputs = [rig.run(rig.program("a.py", text.format(number))).out.split() for number in (1, 2, 1)]
    assert outputs == [[outputs[0][0], number] for number in "121"]


def test_each_run_prints_the_warnings_of_the_compiler(rig):
    program = rig.program("a.py", "x = 1\nprint(x is 1)")
    compare(rig, program)
    assert "SyntaxWarning" in rig.run(program).err
