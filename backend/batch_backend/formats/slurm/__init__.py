"""This package reads an sbatch script as a job for this machine."""
