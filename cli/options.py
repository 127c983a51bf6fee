"""Options and help text that several commands share."""

from typing import Any, get_args

import click

from plap.sources.options import ExifMasks


def examples(*commands: str) -> str:
    """The end of a `--help`. Click keeps the lines after a `\\b` as they are."""
    return "\n  ".join(["\b\nExamples:", *commands])


def options(*decorators: Any) -> Any:
    """Several options as one decorator, for commands that share them."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


white_level_option = click.option(
    "--white-level", type=int, help="What is white in 16-bit files, such as 4095 for a 12-bit camera."
)
reading_options = options(
    white_level_option,
    click.option("--keep-metadata", is_flag=True, help="Leave EXIF data, GPS positions included, in the pictures."),
)
exif_masks_option = click.option(
    "--exif-masks",
    type=click.Choice(get_args(ExifMasks)),
    help="How labels lie on a photo that has an EXIF rotation, where its size cannot tell.",
)


class SpreadOptions(click.Command):
    """Lets a repeatable option take several values in a row, as in `--shards a b` or `--shards sets/*`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        repeatable = {name for option in self.params if option.multiple for name in option.opts}
        spread: list[str] = []
        current = None
        for word in args:
            if word.startswith("-"):
                current = word if word in repeatable else None
            elif current and spread[-1] != current:
                spread.append(current)
            spread.append(word)
        return super().parse_args(ctx, spread)
