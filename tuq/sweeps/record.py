"""What every experiment records beside its results."""

FORMAT_VERSION = 1
