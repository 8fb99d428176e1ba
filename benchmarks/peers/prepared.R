source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "common.R"))
use_fixest()
data[fread("prices.csv"), cpi := i.cpi, on = c("industry", "year")]
data[, real := sales / cpi]
data[, share := 1e6 * real / sum(real), by = year]
setkey(data, firm, year)
data[, before := fifelse(firm == shift(firm) & year == shift(year) + 1L, shift(x1), NA_real_)]
fit <- feols(y ~ share + before + x1 + x2 | firm + year, data, vcov = ~firm)
fwrite(terms_of(fit), "peer.csv")
