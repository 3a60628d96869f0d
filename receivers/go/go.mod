module hookline

go 1.19
