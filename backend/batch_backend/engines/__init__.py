"""This package holds the engines, which run jobs. The routes know only `base.Engine`."""
