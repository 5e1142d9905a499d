"""The command line: it parses, calls `Model`, and renders. Its help is `Model`'s own."""
