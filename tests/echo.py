"""A job for the tests of executors, in a module that other processes can import."""


def echo(shared, task, runner):
    return shared, task
