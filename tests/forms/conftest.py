from tests.web.conftest import api, host, scratch_engine

__all__ = ["api", "host", "scratch_engine"]
