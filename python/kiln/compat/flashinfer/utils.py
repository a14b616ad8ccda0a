"""The checks by which FlashInfer's callers choose a back end."""

import torch


def is_sm90a_supported(device: torch.device) -> bool:
    return _major(device) == 9


def is_sm100a_supported(device: torch.device) -> bool:
    return _major(device) == 10


def is_sm110a_supported(device: torch.device) -> bool:
    return _major(device) == 11


def get_compute_capability(device: torch.device) -> tuple[int, int]:
    is_gpu = torch.device(device).type == "cuda"
    return torch.cuda.get_device_capability(device) if is_gpu else (0, 0)


def _major(device: torch.device) -> int:
    return get_compute_capability(device)[0]
