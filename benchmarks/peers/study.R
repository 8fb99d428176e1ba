source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "common.R"))
use_fixest()
sets <- unlist(lapply(0:8, combn, x = paste0("x", 3:10), simplify = FALSE), recursive = FALSE)
fits <- lapply(sets, function(controls) {
  terms_of(feols(reformulate(c("x1", "x2", controls), "y"), data, vcov = "iid"))
})
fwrite(rbindlist(fits, idcol = "spec"), "peer.csv")
