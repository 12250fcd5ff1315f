"""A regular package, because an SDK that the tests use installs a `tests` of its own."""
