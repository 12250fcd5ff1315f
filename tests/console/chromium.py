"""The machine's Chromium, installed from its distribution if there is none."""

import os
import shutil
import subprocess

# Playwright turns off the browser's own traffic. The last rule keeps any page on loopback too.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def find_chromium():
    if not shutil.which("chromium"):
        assert shutil.which("apt-get"), "Install Chromium, and put it on PATH as `chromium`."
        apt = [
            "env",
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "-qq",
            "-oDPkg::Lock::Timeout=120",
        ]
        apt = apt if os.geteuid() == 0 else ["sudo", "--non-interactive", *apt]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "-y", "--no-install-recommends", "chromium"], check=True)
    return shutil.which("chromium")
