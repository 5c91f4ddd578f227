"""The one helper of Kubeflow's that notebooks call."""

from muster.compat import constants


def get_default_target_namespace() -> str:
    """A namespace is a project here."""
    return constants.DEFAULT_NAMESPACE
