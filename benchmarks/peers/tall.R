source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "common.R"))
use_fixest()
fit <- feols(y ~ x.[1:19] | region + sector, data, vcov = "hetero")
fwrite(terms_of(fit), "peer.csv")
