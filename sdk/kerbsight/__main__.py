"""The `kerbsight` program. It imports nothing before it can end in order on Ctrl-C."""

import sys

INTERRUPTED = 130  # the status that a shell gives for SIGINT


def main() -> None:
    status: int | str
    try:
        import signal

        from kerbsight.pipeline.shutdown import raising_signals

        with raising_signals([signal.SIGINT]):
            from kerbsight.cli import run_command

            status = run_command(sys.argv[1:])
    except KeyboardInterrupt:
        status = INTERRUPTED
    except Exception as error:
        from kerbsight_runtime.base.errors import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        status = "kerbsight: out of memory; close other programs, or use smaller images or a smaller model"
    sys.exit(status)


if __name__ == "__main__":
    main()
