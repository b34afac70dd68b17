module returns

go 1.19
