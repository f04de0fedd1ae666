"""For a service under a supervisor that restarts whatever exits, such as a Kubernetes Deployment."""

from dataclasses import dataclass

from playfield.settings import setting


@dataclass(frozen=True)
class Staying:
    """When the run is finished."""

    stay: bool = setting(False, "wait for SIGTERM instead of exiting; a trainer goes on handing out its last policy")
