"""The `tarry` command, on a clock that the harness can shift while it runs."""

import mmap
import os
import time

import confluent_kafka


def shift_clock(path):
    """The file holds one double: how many seconds this process is ahead."""
    with open(path, "r+b") as file:
        ahead = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")
    true_time = time.time
    time.time = lambda: true_time() + ahead[0]

    class Producer(confluent_kafka.Producer):
        """librdkafka stamps records from the system's clock, which Python cannot shift."""

        def produce(self, *arguments, **options):
            if ahead[0]:
                options.setdefault("timestamp", int(time.time() * 1000))
            super().produce(*arguments, **options)

    confluent_kafka.Producer = Producer


if __name__ == "__main__":
    if clock := os.environ.get("FAULTS_CLOCK"):
        shift_clock(clock)
    from tarry_ops.cli import main

    main()
