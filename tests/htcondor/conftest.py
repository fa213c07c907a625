"""The cases are not in test modules, so pytest is told to explain their failed assertions too."""

import pytest

pytest.register_assert_rewrite("tests.htcondor.dag_cases", "tests.htcondor.job_cases")
