"""Input sizes for stress tests, which are small except under `make stress`."""

import os

IS_STRESS_RUN = bool(os.environ.get("STRESS"))


def choose_size(quick_size, stress_size):
    return stress_size if IS_STRESS_RUN else quick_size
