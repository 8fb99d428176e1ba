"""Every pass over the rows. The states in `gramfit.fitting` determine when each is made."""
