"""The command's entry point."""

import gc


def main() -> None:
    # A replay is mostly imports, and garbage collection would spend a sixth of it on permanent objects.
    gc.disable()
    from chatscript.cli import cli

    cli(prog_name="chatscript")


if __name__ == "__main__":
    main()
