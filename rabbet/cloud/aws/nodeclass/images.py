"""Resolves a NodeClass's images, from its alias or its selector terms."""

from collections.abc import Callable
from functools import partial

from rabbet.api.meta import FALSE, TRUE, UNKNOWN, Condition
from rabbet.cloud.aws.api.ami_aliases import alias_refusal, alias_warning, minor_of
from rabbet.cloud.aws.api.ec2nodeclass import EC2NodeClass
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.nodeclass.class_state import ClassState
from rabbet.cloud.aws.nodeclass.conditions import failed, found_by
from rabbet.cloud.aws.nodeclass.kept_images import KEPT_SECONDS, with_kept
from rabbet.cloud.aws.nodeclass.resolved import (
    IMAGES_READY,
)
from rabbet.cloud.aws.nodeclass.selectors import ChosenImage, Selectors, describe_terms
from rabbet.kube.rate_limit import Clock

IMAGES_INCOMPLETE = "AMIsIncomplete"


class ImageResolver:
    """Finds the images, and keeps the earlier ones of `@latest` for a while."""

    def __init__(self, kubernetes_version: Callable[[], str], clock: Clock) -> None:
        self._kubernetes_version, self._clock = kubernetes_version, clock
        self.kept_until: dict[str, int] = {}
        """By the uid of the NodeClass."""

    def resolve(
        self, node_class: EC2NodeClass, selection: Selectors, known: ClassState
    ) -> tuple[tuple[ChosenImage, ...], Condition]:
        images, has_images = self._images(node_class, selection, known)
        if images and selection.unanswered:
            errors = "; ".join(dict.fromkeys(str(error) for _, error in selection.unanswered))
            message = f"some images could not be looked up, so the types that need them are not launched: {errors}"
            has_images = Condition(IMAGES_READY, TRUE, IMAGES_INCOMPLETE, message)
        return images, has_images

    def _images(
        self, node_class: EC2NodeClass, selection: Selectors, known: ClassState
    ) -> tuple[tuple[ChosenImage, ...], Condition]:
        alias, terms = node_class.spec.alias, node_class.spec.image_terms
        if alias is None:
            message = f"no available amd64 or arm64 image has {describe_terms(terms)}; correct spec.amiSelectorTerms"
            return found_by(IMAGES_READY, partial(selection.term_images, terms), "AMINotFound", message)
        try:
            minor = minor_of(self._kubernetes_version())
        except AwsError as error:
            return (), failed(IMAGES_READY, error)
        except ValueError as error:
            return (), Condition(IMAGES_READY, UNKNOWN, "LookupFailed", str(error))
        if refusal := alias_refusal(alias, minor):
            return (), Condition(IMAGES_READY, FALSE, "UnsupportedAlias", refusal)
        message = f"no {alias} image is published for Kubernetes 1.{minor}; use a release that is, or another family"

        def find() -> tuple[ChosenImage, ...]:
            found = selection.alias_images(alias, minor)
            return (
                self._keep_images(found, node_class.meta.uid, selection, known) if alias.version == "latest" else found
            )

        images, condition = found_by(IMAGES_READY, find, "AMINotFound", message)
        if images and (warning := alias_warning(alias, minor)):
            return images, Condition(IMAGES_READY, TRUE, "AL2EndOfLife", warning)
        return images, condition

    def _keep_images(
        self, latest: tuple[ChosenImage, ...], uid: str, selection: Selectors, known: ClassState
    ) -> tuple[ChosenImage, ...]:
        now = self._clock()
        until = self.kept_until.get(uid, int(now) + KEPT_SECONDS)
        earlier = known.kept_images - {image.id for image in latest} if now < until else frozenset()
        images = with_kept(latest, selection.images_by_id(earlier))
        if images != latest:
            self.kept_until[uid] = until
        elif not selection.unanswered:
            known.kept_images = frozenset()
            self.kept_until.pop(uid, None)
        return images
