"""Posts to scriptrunner. In bulk that takes the command, whose start-up is timed with it."""

import subprocess

import runner


def post(number):
    runner.post("job", number)


def post_many(numbers):
    lines = "".join(f"{number}\n" for number in numbers)
    subprocess.run(
        ["scriptrunner", "post", "job", "--stdin"], input=lines, text=True, check=True, stdout=subprocess.PIPE
    )
