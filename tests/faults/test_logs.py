import logging
import subprocess
import sys

from tarry.kafka import clients


def test_a_storm_of_failed_connections_takes_one_line_and_hides_nothing_else(caplog, monkeypatch):
    monkeypatch.setattr(clients, "_FAILURES_APART", 3600)
    monkeypatch.setattr(clients._logger, "filters", [clients._FewerFailures()])

    for facility in ["FAIL"] * 100 + ["SESSTMOUT"]:
        logging.getLogger("librdkafka").error("%s [tarry#consumer-1] %s", facility, "why")

    assert [message.split()[0] for message in caplog.messages] == ["FAIL", "SESSTMOUT"]


def test_a_log_that_cannot_be_written_stops_nothing(tmp_path):
    program = (
        "import resource\n"
        "from tarry.config import Settings\n"
        "from tarry.logs import configure_logging, log\n"
        "configure_logging(Settings())\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))\n"
        "log.info('on a full disk'); log.exception('again')\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))\n"
        "log.warning('afterwards')\n"
    )
    with (path := tmp_path / "log").open("w") as log:
        subprocess.run([sys.executable, "-c", program], stderr=log, check=True)

    assert "afterwards" in path.read_text()
