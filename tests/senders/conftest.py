from functools import partial

import pytest

from tests.senders.sources import Source


@pytest.fixture
def source(tmp_path):
    return partial(Source, tmp_path)
