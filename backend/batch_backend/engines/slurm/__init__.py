"""This package operates a Slurm cluster, through squeue, sinfo, sacct, sbatch, scancel and scontrol."""
