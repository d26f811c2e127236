"""What each subcommand of `rotoc` does, one module each."""
