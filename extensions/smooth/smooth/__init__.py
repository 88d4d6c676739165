from smooth._C import step

__all__ = ["step"]
