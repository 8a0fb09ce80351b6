from threadpoolctl import threadpool_limits

from srlood.ood.prediction import _blas, _blas_on_one_thread


def test_predictions_that_overlap_give_blas_its_threads_back():
    first, second = _blas_on_one_thread(), _blas_on_one_thread()
    with threadpool_limits(2, "blas"):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        second.__exit__(None, None, None)
        assert {library.num_threads for library in _blas()} == {2}
