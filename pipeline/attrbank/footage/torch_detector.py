"""Any of transformers' object detectors, with its own processor, in the fastest precision that it is sound in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection
from transformers.models.detr.modeling_detr import DetrConvEncoder
from transformers.utils import logging

from attrbank.core.messages import AttrbankError, log
from attrbank.footage.detections import Detections, detector_size
from attrbank.footage.detector_files import CONFIG, PROCESSOR, WEIGHTS, DetectorChoice
from attrbank.network import device as devices
from attrbank.network.precision import detector_precision
from attrbank.settings.schema import RunSettings

# A model that scores by a softmax, as DETR does, is far surer of itself than one with a sigmoid for each class.
LEAST_SOFTMAX_SCORE, LEAST_SIGMOID_SCORE = 0.95, 0.5
CHECKED_LIMITS = (256, 512)  # of the frame on which 16 bits are checked


class TorchDetector:
    def __init__(self, choice: DetectorChoice, run: RunSettings) -> None:
        self.choice, self.classes = choice, torch.tensor(choice.classes)
        self.device = devices.choose_device(run.device)
        self.processor, self.model = _load(choice)
        layout = torch.contiguous_format if self.device.type == "mps" else torch.channels_last
        self.model.to(self.device, memory_format=layout)
        _with_plain_batch_norms(self.model)
        precision = detector_precision(run, choice.is_sound_in_int8)
        log.info(f"Detecting on {self.device}, in {precision}.")
        if precision == "int8":
            self._hand_backbone_to_int8()
        self.half_type = devices.half_type(precision, self.device)
        self._is_checked = self.half_type is None
        if self.half_type:
            _keep_boxes_in_float32(self.model, self.device)

    @property
    def size_limits(self) -> tuple[int, int] | None:
        """The most that its processor gives a frame's shorter and longer side, or None if its size is fixed."""
        shortest, longest = (self.processor.size.get(edge) for edge in ("shortest_edge", "longest_edge"))
        return (shortest, longest) if shortest and longest else None

    def __call__(self, image: Image.Image) -> Detections:
        if not (self._is_checked or self._is_sound(self.inputs(image, CHECKED_LIMITS))):
            log.warning(f"{self.choice.name} goes wrong in 16 bits on this device, so it runs in float32.")
            self.half_type = None
        self._is_checked = True
        outputs = self._run(self.inputs(image), self.half_type)
        (found,) = self.processor.post_process_object_detection(
            outputs, threshold=self.least_score(outputs), target_sizes=[(image.height, image.width)]
        )
        is_wanted = torch.isin(found["labels"].cpu(), self.classes)
        return Detections(*(found[name].cpu()[is_wanted].numpy() for name in ("boxes", "scores"))).tidied(image.size)

    def inputs(self, image: Image.Image, limits: tuple[int, int] | None = None) -> Any:
        """Return what its processor makes of a frame. Other `limits` count only if its size is not fixed."""
        sizing = {}
        if self.size_limits:
            width, height = detector_size(image.size, *(limits or self.size_limits))
            sizing = {"size": {"height": height, "width": width}}
        return self.processor(images=image, return_tensors="pt", **sizing).to(self.device)

    def is_softmax(self, outputs: Any) -> bool:
        """Such a model has one more logit than classes, for no object."""
        return outputs.logits.shape[-1] > self.model.config.num_labels

    def least_score(self, outputs: Any) -> float:
        usual = LEAST_SOFTMAX_SCORE if self.is_softmax(outputs) else LEAST_SIGMOID_SCORE
        return usual if self.choice.least_score is None else self.choice.least_score

    def _hand_backbone_to_int8(self) -> None:
        """DETR's ResNet takes six sevenths of its time. Its transformer stays in float32."""
        from attrbank.network.int8_resnet import Int8ResNet, probe_picture

        probe = self.processor(images=probe_picture(), do_resize=False, return_tensors="pt")["pixel_values"]
        encoder = next(each for each in self.model.modules() if isinstance(each, DetrConvEncoder))
        encoder.model = Int8ResNet(encoder.model, probe)

    @torch.no_grad()
    def _run(self, inputs: Any, half_type: torch.dtype | None) -> Any:
        with torch.autocast(self.device.type, half_type, enabled=half_type is not None):
            outputs = self.model(**inputs)
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        return outputs

    def _is_sound(self, inputs: Any) -> bool:
        """Compare its precision with float32. Logits are compared in order of size, as some models sort them."""
        exact, rounded = (self._run(inputs, each).logits.flatten().sort().values for each in (None, self.half_type))
        return bool((rounded - exact).norm() <= devices.MOST_ERROR * exact.norm())


def _load(choice: DetectorChoice) -> tuple[Any, Any]:
    config_folder, processor_folder, weights_folder = (choice.path(f).parent for f in (CONFIG, PROCESSOR, WEIGHTS))
    local: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    try:
        with _quiet():
            processor = AutoImageProcessor.from_pretrained(processor_folder, **local)
            config = AutoConfig.from_pretrained(config_folder, **local)
            model, report = AutoModelForObjectDetection.from_pretrained(
                weights_folder, config=config, dtype=torch.float32, output_loading_info=True, **local
            )
    except Exception as error:  # transformers' errors and safetensors' have no other common base
        reason = str(error).strip().partition("\n")[0][:400]
        raise AttrbankError(f"transformers cannot load {choice.name} as an object detector: {reason}") from error
    if missing := sorted(report["missing_keys"]):
        raise AttrbankError(f"The detector {choice.name} lacks weights such as {missing[0]}, so it would guess.")
    return processor, model.eval()


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide transformers' bar, and its report of weights that a model does not use."""
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def _with_plain_batch_norms(model: torch.nn.Module) -> None:
    """Replace transformers' frozen batch norms, which make two passes over a map and widen it to float32."""
    for name, module in list(model.named_modules()):
        if type(module).__name__.endswith("FrozenBatchNorm2d"):
            plain = torch.nn.BatchNorm2d(len(module.weight), device=module.weight.device)
            plain.load_state_dict(module.state_dict(), strict=False)
            model.set_submodule(name, plain.eval())


def _keep_boxes_in_float32(model: torch.nn.Module, device: torch.device) -> None:
    """In bfloat16 a box's edge would move in steps of 1/256 of the frame."""

    def exact(forward: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
        return torch.autocast(device.type, enabled=False)(lambda features: forward(features.float()))

    for name, module in model.named_modules():
        if "bbox" in name and isinstance(module, torch.nn.Linear):
            module.forward = exact(module.forward)  # type: ignore[method-assign, assignment]
