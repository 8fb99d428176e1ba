source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "common.R"))
use_fixest()
fit <- feols(y ~ x.[1:10] | worker + firm, data, vcov = ~worker)
fwrite(terms_of(fit), "peer.csv")
