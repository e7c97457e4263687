"""The build backend, which compiles every entry point into the wheel."""
