collect_ignore = ["site"]  # A Django project. test_backend.py runs its checks in a pytest of their own.
