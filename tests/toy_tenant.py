"""An object for back ends to host. It has a module of its own, so that a worker imports little else."""

from covey.common.notices import notify


class Tenant:
    def __init__(self, value, folder):
        self.value, self.folder = 1 / value, folder

    def add(self, amount):
        notify("adding")
        self.value += amount
        return self.value

    def run(self, function):
        return function()

    def close(self):
        (self.folder / "closed").touch()
