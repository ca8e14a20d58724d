"""Why a module cannot be read."""


class Unreadable(Exception):
    """Its message is a clause for the plan to print, such as "it uses torch.fft.rfft"."""


class Unsupported(Exception):
    """A rule cannot express this use of its op. The message follows the op's name, such as "with dilation"."""
