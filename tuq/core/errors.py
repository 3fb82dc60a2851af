"""Other libraries' errors, cut down to fit in one of tuq's. This loads no JAX, so reading a table need not."""


def first_line(error: BaseException) -> str:
    """What ``error`` says, without its advice and links."""
    return str(error).strip().partition("\n")[0].partition("(https:")[0].strip() or type(error).__name__
