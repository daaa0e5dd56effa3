"""The `tilepad` command."""

import click

from tilepad.cli.model import model
from tilepad.cli.pad import pad
from tilepad.cli.running import ReportingGroup
from tilepad.cli.validate import validate

main = ReportingGroup(
    "tilepad",
    commands=[pad, model, validate],
    help="Predict what padded tensors cost on a simulated Graphcore IPU.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
click.version_option(package_name="tilepad")(main)
