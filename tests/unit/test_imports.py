import pytest

from tests.support.imports import USES, heavy_libraries_loaded_by


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.slow
def test_no_library_is_loaded_that_is_not_used(use):
    assert heavy_libraries_loaded_by(use.code) <= use.needs


def test_a_library_that_is_loaded_indirectly_is_seen():
    assert heavy_libraries_loaded_by("import noeta_sandbox.engines.docker.api") == {"docker"}
