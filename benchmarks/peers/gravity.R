source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "common.R"))
use_fixest()
fit <- fepois(flow ~ agreement + tariff | origin^year + target^year + origin^target, data, vcov = ~origin^target)
fwrite(terms_of(fit), "peer.csv")
