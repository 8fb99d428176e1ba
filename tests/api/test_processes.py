"""`gramfit.fit` inside the caller's threads and processes."""

import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gramfit
import gramfit.api
from harness import run_command


def get_blas_thread_counts():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def run_script(source):
    Path("script.py").write_text(textwrap.dedent(source))
    return run_command(sys.executable, "-W", "ignore", "script.py")


def test_overlapping_fits_keep_one_blas_thread_and_then_restore_the_callers(data, monkeypatch):
    """The first fit to start is the first to end, while the second is still running."""
    fit_model, actual_counts = gramfit.api.fit_model, {}
    first_started, second_started, first_ended = (threading.Event() for _ in range(3))

    def fit_in_turn(name, *arguments, **keywords):
        (first_started if name == "first" else second_started).set()
        assert (second_started if name == "first" else first_ended).wait(60)
        actual_counts[name] = get_blas_thread_counts()
        return fit_model(name, *arguments, **keywords)

    monkeypatch.setattr(gramfit.api, "fit_model", fit_in_turn)
    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        first = pool.submit(gramfit.fit, "y ~ x", data, name="first")
        assert first_started.wait(60)
        second = pool.submit(gramfit.fit, "y ~ x", data, name="second")
        first.result()
        first_ended.set()
        second.result()
        assert get_blas_thread_counts() == {2}
    assert actual_counts == {"first": {1}, "second": {1}}


def test_blas_that_is_loaded_after_the_limit_was_set_is_limited_too():
    output = run_script("""
        import os
        os.environ["OPENBLAS_NUM_THREADS"] = "2"
        import numpy
        from threadpoolctl import threadpool_info
        from gramfit.parallel import use_all_cores

        def count_threads():
            return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

        original_counts = count_threads()
        with use_all_cores():
            import scipy.linalg
            print("during", count_threads())
        print("restored", count_threads() == original_counts)
    """)
    assert "during {1}" in output and "restored True" in output


@pytest.mark.slow
def test_forked_child_fits_or_raises_an_error_but_never_hangs(data):
    data.to_csv("d.csv", index=False)
    output = run_script("""
        import multiprocessing
        import gramfit

        def count_rows():
            try:
                return gramfit.fit("y ~ x", "d.csv").metrics.n.item()
            except gramfit.GramfitError as error:
                return error

        def report(label, start_method):
            with multiprocessing.get_context(start_method).Pool(1) as pool:
                print(label, pool.apply_async(count_rows).get(120), flush=True)

        if __name__ == "__main__":
            gramfit.fit
            report("fork before a fit:", "fork")
            count_rows()
            report("fork after a fit:", "fork")
            report("spawn after a fit:", "spawn")
    """)
    assert "fork before a fit: 240" in output and "spawn after a fit: 240" in output
    assert "fork after a fit: this process was forked" in output and "'spawn'" in output
