import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import DeviceCapability

# The CPU's build has these in C++. The activations are looked up, but never called.
_library = torch.library.Library("_C", "FRAGMENT")
_library.define("init_cpu_memory_env(int[] nodes) -> ()")
_library.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")
for _name in ["silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul", "gelu_new", "gelu_fast"]:
    _library.define(f"{_name}(Tensor(a!) out, Tensor x) -> ()")


class Host(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def uses_standalone_cpu_model_runner(cls):
        return False

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        """As on a GPU: the back end is asked whether it can serve each layer."""
        backend, needs = selected_backend.get_class(), attn_selector_config._asdict()
        if reasons := backend.validate_configuration(
            device_capability=DeviceCapability(9, 0), **needs
        ):
            raise ValueError(f"{selected_backend} is not valid: {reasons}")
        return ".".join(backend.full_cls_name())

    @classmethod
    def check_and_update_config(cls, vllm_config):
        """Keeps what the CPU's own MLA would have to do without."""
        cache, scheduler = vllm_config.cache_config, vllm_config.scheduler_config
        kept = [(part, vars(part).copy()) for part in (cache, scheduler)]
        super().check_and_update_config(vllm_config)
        for part, values in kept:
            vars(part).update(values)
        scheduler.async_scheduling = False
        vllm_config.compilation_config.custom_ops = ["none"]
