import pytest

pytest.register_assert_rewrite("tests.integration.programs", "tests.integration.rig")
