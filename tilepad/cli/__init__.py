"""The `tilepad` command."""

import click

from tilepad.cli.pad import pad
from tilepad.cli.running import ReportingGroup

main = ReportingGroup(
    "tilepad",
    commands=[pad],
    help="Predict what padded tensors cost on a simulated Graphcore IPU.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
click.version_option(package_name="tilepad")(main)
