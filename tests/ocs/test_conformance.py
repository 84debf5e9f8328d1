import pytest

from ocs_drivers.conformance import Conformance


class TestPolatisTl1(Conformance):
    url = "polatis-tl1://admin@127.0.0.1:0"


class TestPolatisRestconf(Conformance):
    url = "polatis-restconf+http://admin@127.0.0.1:0"


class TestCalientTl1(Conformance):
    url = "calient-tl1://admin@127.0.0.1:0"


class TestCalientRestOverTls(Conformance):
    url = "calient-rest://admin@127.0.0.1:0"

    @pytest.fixture
    def serve_options(self, certificate):
        return certificate

    @pytest.fixture
    def driver_options(self, certificate):
        return {"ca_file": certificate["cert_file"]}
