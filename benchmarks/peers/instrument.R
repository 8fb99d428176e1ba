source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "common.R"))
use_fixest()
fit <- feols(y ~ x.[1:8] | firm | price ~ z1 + z2, data, vcov = ~firm)
fwrite(terms_of(fit)[, term := sub("fit_", "", term)], "peer.csv")
