"""All that touches torch. Import it inside functions, so that the package loads without it."""

try:
    import torch  # noqa: F401
    import transformers  # noqa: F401
except ImportError as error:
    raise ImportError(
        "The neural estimators need torch and transformers, which come with the extra "
        f"stackensemble[neural]: run pip install '.[neural]' in its checkout. ({error})"
    ) from error
