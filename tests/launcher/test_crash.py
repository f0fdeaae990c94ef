from runner.launcher.protocol import Ended


def test_a_launcher_that_dies_of_a_bug_says_so_in_one_line(rig):
    run = rig.start(rig.command("echo up; sleep 99"))
    rig.printed(run)
    rig.start(rig.command("true", env=None))  # No engine sends this.
    while not rig.link.done:
        rig.pump()
    (end,) = [event for event in rig.events[run] if isinstance(event, Ended)]
    assert (end.status, end.message) == ("lost", f"its launcher died of an internal error: {rig.link.faults}")
    assert "Error: " in rig.link.faults and ".py:" in rig.link.faults and "\n" not in rig.link.faults
